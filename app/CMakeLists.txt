# The command line program. It loads these three libraries when it first needs them, so it builds against their
# headers, links none of them, and starts on a machine without them.
require(CURL curl/curl.h libcurl4-openssl-dev curl)
require(CRYPTO openssl/evp.h libssl-dev crypto)
require(EDIT histedit.h libedit-dev edit)

file(GLOB program_sources CONFIGURE_DEPENDS cli/*.c hub/*.c)
add_executable(headrace ${program_sources})
target_include_directories(headrace PRIVATE . ../src)
target_link_libraries(headrace PRIVATE headrace_static ${CMAKE_DL_LIBS})
set_target_properties(headrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

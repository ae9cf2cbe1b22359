# What `cmake --install` gives. No installed file names the prefix, so the tree can be moved. The Makefile's `uninstall`
# lists the same files.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(staged ${PROJECT_BINARY_DIR}/staged)
file(MAKE_DIRECTORY ${staged})

# The tests and the command reach into the archive at the top of the build. The one that is installed is a single
# object, in which all but the public functions are local, so it can share a program with another CUDA runtime.
set(sealed ${staged}/headrace.o)
if(APPLE) # whose linker makes hidden names local by itself
  set(seal COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -arch ${CMAKE_SYSTEM_PROCESSOR} -o ${sealed} ${objects})
else()
  if(cuda_runtime) # A linker may drop a group of sections for another of its name, which a local name cannot follow.
    set(with_cuda ${cuda_runtime} -Wl,--force-group-allocation)
  endif()
  set(seal COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${sealed} ${objects} ${with_cuda}
           COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=hr_* ${sealed})
endif()
add_custom_command(OUTPUT ${sealed} ${seal} DEPENDS headrace_static COMMAND_EXPAND_LISTS VERBATIM)
add_library(headrace_sealed STATIC ${sealed})
set_target_properties(headrace_sealed PROPERTIES OUTPUT_NAME headrace ARCHIVE_OUTPUT_DIRECTORY ${staged} LINKER_LANGUAGE C)

install(TARGETS headrace headrace_shared headrace_sealed)
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY docs examples TYPE DOC)
install(FILES LICENSE TYPE DOC)

# What a program must link beside the static library. CUDA's runtime needs the last two.
set(system_libraries m pthread ${CMAKE_DL_LIBS})
if(cuda_runtime)
  list(APPEND system_libraries rt)
endif()
set(private_flags "")
foreach(library ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
  get_filename_component(folder ${library} DIRECTORY)
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    string(APPEND private_flags "-L${folder} ")
  endif()
endforeach()
list(JOIN system_libraries " -l" system_flags)
string(APPEND private_flags "-lpcre2-8 -lutf8proc -l${system_flags}")

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/headrace.pc.in ${staged}/headrace.pc @ONLY)
install(FILES ${staged}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

configure_file(cmake/headrace-config.cmake.in ${staged}/headrace-config.cmake.in @ONLY)
file(GENERATE OUTPUT ${staged}/headrace-config.cmake INPUT ${staged}/headrace-config.cmake.in)
write_basic_package_version_file(${staged}/headrace-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/headrace-config.cmake ${staged}/headrace-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)

add_custom_target(installable)
add_dependencies(installable headrace headrace_shared headrace_sealed)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "No man page or completions, which need CMAKE_CROSSCOMPILING_EMULATOR in a cross build")
  return()
endif()

# The man page and the completions are written from the command's own tables.
function(install_manual form file folder)
  add_custom_command(OUTPUT ${staged}/${file} COMMAND write_manual ${form} > ${staged}/${file} DEPENDS write_manual)
  add_custom_target(manual_${form} ALL DEPENDS ${staged}/${file})
  add_dependencies(installable manual_${form})
  install(FILES ${staged}/${file} DESTINATION ${folder})
endfunction()

install_manual(man headrace.1 ${CMAKE_INSTALL_MANDIR}/man1)
install_manual(bash headrace ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install_manual(zsh _headrace ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install_manual(fish headrace.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

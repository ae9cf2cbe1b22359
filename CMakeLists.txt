cmake_minimum_required(VERSION 3.18)
project(headrace VERSION 0.1.0 LANGUAGES C)

option(HEADRACE_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(HEADRACE_TESTS "Build the tests, which need cmocka" OFF)
option(HEADRACE_SANITIZE "Build with ASan and UBSan" OFF)
option(HEADRACE_SANITIZE_THREADS "Build with ThreadSanitizer, which cannot go with ASan" OFF)
option(HEADRACE_WERROR "Treat warnings as errors" OFF)
option(HEADRACE_STATIC_DEPS "Link PCRE2 and utf8proc statically into the programs" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Repeatable results need every fused multiply-add to be one that the source asks for.
set(c_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
            -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE)
if(HEADRACE_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(HEADRACE_SANITIZE)
  list(APPEND c_flags -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
elseif(HEADRACE_SANITIZE_THREADS)
  list(APPEND c_flags -Og -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")

find_package(Threads REQUIRED)

if(APPLE)
  # Homebrew may be anywhere, and older releases of CMake know only /usr/local.
  list(APPEND CMAKE_SYSTEM_PREFIX_PATH $ENV{HOMEBREW_PREFIX} /opt/homebrew)
  # The tiers follow the processor that is built for, which need not be this one.
  list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
  if(architectures GREATER 1)
    message(FATAL_ERROR "Build for one of CMAKE_OSX_ARCHITECTURES at a time, and join the results with lipo")
  elseif(architectures EQUAL 1)
    set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_OSX_ARCHITECTURES})
  endif()
endif()

# Finds a library and its header, and names the Debian package if either is missing.
function(require name header package)
  find_path(${name}_INCLUDE ${header})
  find_library(${name}_LIBRARY NAMES ${ARGN})
  if(NOT ${name}_INCLUDE OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "${name} is missing: run `make deps`, or install Debian's ${package} or its equivalent")
  endif()
  include_directories(SYSTEM ${${name}_INCLUDE})
endfunction()

include(CheckIncludeFile)
check_include_file(sys/queue.h HAS_QUEUE_HEADER)
if(NOT HAS_QUEUE_HEADER)
  unset(HAS_QUEUE_HEADER CACHE)
  message(FATAL_ERROR "sys/queue.h is missing, as it is from musl: install Alpine's bsd-compat-headers or its equivalent")
endif()
require(PCRE2 pcre2.h libpcre2-dev pcre2-8)
require(UTF8PROC utf8proc.h libutf8proc-dev utf8proc)
set(shared_deps ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
set(program_deps ${shared_deps})
if(HEADRACE_STATIC_DEPS)
  require(PCRE2_STATIC pcre2.h libpcre2-dev libpcre2-8.a)
  require(UTF8PROC_STATIC utf8proc.h libutf8proc-dev libutf8proc.a)
  set(program_deps ${PCRE2_STATIC_LIBRARY} ${UTF8PROC_STATIC_LIBRARY})
endif()

# The library. Each CPU tier is one file, compiled for its own instructions and chosen at run time.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  if(HEADRACE_SANITIZE) # at -O1 a tile's sums stay in memory, where each access is checked
    list(APPEND avx2_flags -O2)
  endif()
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  set_source_files_properties(src/backends/cpu/tier_avx2.c PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(src/backends/cpu/tier_avx512.c PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
  # The instructions of AVX-VNNI and AMX are asm, so only the assembler must know them.
  include(CheckCSourceCompiles)
  check_c_source_compiles([[int main(void) { __asm__("{vex} vpdpbusd %ymm0, %ymm1, %ymm2; tilezero %tmm0"); }]]
                          HAS_NEW_ASSEMBLER)
  if(HAS_NEW_ASSEMBLER)
    set_source_files_properties(src/backends/cpu/tier_avxvnni.c PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  else()
    message(STATUS "No tiers for AVX-VNNI and AMX, which need binutils 2.36 or Clang 12: avx2 and avx512 will stand in")
    list(FILTER library_sources EXCLUDE REGEX "tier_avxvnni")
    set_source_files_properties(src/backends/cpu/tiers.c src/backends/cpu/tier_avx512.c
                                PROPERTIES COMPILE_DEFINITIONS HR_OLD_ASSEMBLER)
  endif()
else()
  list(FILTER library_sources EXCLUDE REGEX "tier_avx")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass moves loads ahead of a tile, which then has too few registers for its sums.
  set_source_files_properties(src/backends/cpu/tier_neon.c PROPERTIES COMPILE_OPTIONS
                              "-march=armv8.2-a+dotprod;$<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>")
endif()

include(cmake/cuda.cmake)

# The WebGPU back end's shaders become a C table. Its library is loaded at run time.
file(GLOB shaders CONFIGURE_DEPENDS src/backends/webgpu/shaders/*)
add_custom_command(OUTPUT shaders.c DEPENDS ${shaders} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=shaders.c
                           -P ${PROJECT_SOURCE_DIR}/src/backends/webgpu/shaders/embed.cmake)
list(APPEND library_sources ${PROJECT_BINARY_DIR}/shaders.c)

add_library(objects OBJECT ${library_sources})
target_include_directories(objects PRIVATE include src)
set(objects $<TARGET_OBJECTS:objects>)
if(nvcc_works) # wgmma exists on 9.0 alone, and its code has no PTX for later cards
  file(GLOB hopper_sources CONFIGURE_DEPENDS src/backends/cuda/kernels/*_hopper.cu)
  add_library(hopper_objects OBJECT ${hopper_sources})
  target_include_directories(hopper_objects PRIVATE include src)
  set_target_properties(hopper_objects PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(hopper_objects PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  list(APPEND objects $<TARGET_OBJECTS:hopper_objects>)
endif()

add_library(headrace_static STATIC ${objects})
target_link_libraries(headrace_static PUBLIC ${program_deps} Threads::Threads ${CMAKE_DL_LIBS} m)
add_library(headrace_shared SHARED ${objects})
target_link_libraries(headrace_shared PRIVATE ${shared_deps} Threads::Threads ${CMAKE_DL_LIBS} m)
foreach(library headrace_static headrace_shared)
  target_include_directories(${library} PUBLIC include)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME headrace)
endforeach()
set_target_properties(headrace_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
if(NOT APPLE)
  target_link_options(headrace_shared PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()

add_subdirectory(app)
include(cmake/install.cmake)
if(SKBUILD) # pip is building
  include(cmake/wheel.cmake)
endif()

file(GLOB examples CONFIGURE_DEPENDS examples/*.c)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} headrace_static)
endforeach()

add_executable(bench_masks EXCLUDE_FROM_ALL bench/masks.c)
target_include_directories(bench_masks PRIVATE src)
target_link_libraries(bench_masks headrace_static)

if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

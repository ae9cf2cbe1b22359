# Writes the shaders as a C table, without their comments and indents: cmake -DOUTPUT=FILE.c -P embed.cmake
set(arrays "")
set(rows "")
file(GLOB files ${CMAKE_CURRENT_LIST_DIR}/*.wgsl)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} text)
  string(REGEX REPLACE " *//[^\n]*" "" text "${text}")
  string(REGEX REPLACE "\n[ \n]+" "\n" text "${text}")
  # Numbers, since a compiler need not take a string of more than 4,095 bytes.
  string(HEX "${text}" bytes)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(REPLACE "0x0a," "0x0a,\n" bytes "${bytes}")
  string(APPEND arrays "static const unsigned char ${name}_text[] = {\n${bytes}};\n")
  string(APPEND rows "  {\"${name}\", ${name}_text, sizeof ${name}_text},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/webgpu/kernels.h\"\n${arrays}"
     "const hr_wg_shader hr_wg_shaders[] = {\n${rows}};\n"
     "const size_t hr_wg_shader_count = sizeof hr_wg_shaders / sizeof *hr_wg_shaders;\n")

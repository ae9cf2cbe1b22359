# Writes the page's files as a C table: cmake -DOUTPUT=FILE.c -P embed.cmake
set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

set(arrays "")
set(rows "")
file(GLOB files ${CMAKE_CURRENT_LIST_DIR}/files/*)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME)
  get_filename_component(extension ${file} LAST_EXT)
  if(NOT DEFINED type${extension})
    continue()
  endif()
  set(path /page/${name})
  if(name STREQUAL "index.html")
    set(path /)
  endif()
  string(MAKE_C_IDENTIFIER ${name} array)
  # Numbers, since a compiler need not take a string of more than 4,095 bytes.
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(REPLACE "0x0a," "0x0a,\n" bytes "${bytes}")
  string(APPEND arrays "static const unsigned char ${array}[] = {\n${bytes}};\n"
       "static const hr_served_file ${array}_file = {\"${type${extension}}\", HR_PAGE_HEADERS, "
       "${array}, sizeof ${array}};\n")
  string(APPEND rows "  {\"GET\", \"${path}\", .file = &${array}_file},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"server/page/page.h\"\n${arrays}const hr_endpoint hr_page_endpoints[] = {\n${rows}};\n"
   "const size_t hr_page_endpoint_count = sizeof hr_page_endpoints / sizeof *hr_page_endpoints;\n")

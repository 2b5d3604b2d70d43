# cmake -DFOLDER=... -DOUTPUT=... -P embed_page.cmake: writes a folder as web.h's `web_files`.
set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
foreach(name ${names})
  get_filename_component(extension ${name} LAST_EXT)
  if(NOT DEFINED type${extension}) # such as an editor's backup
    continue()
  endif()
  file(READ ${FOLDER}/${name} hex HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${hex}")
  string(MAKE_C_IDENTIFIER ${name} array)
  string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}};\n")
  string(APPEND entries "    {\"/${name}\", \"${type${extension}}\", ${array}, sizeof ${array}},\n")
endforeach()
file(WRITE ${OUTPUT}
     "#include \"web/web.h\"\n${arrays}const web_file web_files[] = {\n${entries}    {0}};\n")

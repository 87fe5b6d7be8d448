# A script: writes OUTPUT, which lists the name and the text of each of SOURCES as C++ initializers. Names are relative to ROOT.
set(rows "")
foreach(source IN LISTS SOURCES)
  file(READ ${source} text)
  file(RELATIVE_PATH name ${ROOT} ${source})
  string(APPEND rows "{\"${name}\", R\"source(${text})source\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${rows}")

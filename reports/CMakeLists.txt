# The page is compiled into the program, so that an installation needs no further file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css page/page.js)
file(READ page/page.html page)
file(READ page/page.css style)
file(READ page/page.js script)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page_template.h @ONLY CONTENT "inline constexpr char kPageTemplate[] = R\"html(@page@)html\";\n")

find_library(XML_LIBRARY libpugixml.a REQUIRED)
hlofarm_library(reports PUBLIC hlofarm_client hlofarm_runtime PRIVATE absl::time ${XML_LIBRARY})

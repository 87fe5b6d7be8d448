# What `cmake --install` puts in place, and the Debian package of it.
set(data ${CMAKE_INSTALL_DATADIR}/hlofarm)
install(TARGETS hlofarm)
add_dependencies(hlofarm hlofarm_c)  # So that building the program is enough to install.
install(PROGRAMS ../scripts/install-triton TYPE BIN RENAME hlofarm-install-triton)
install(DIRECTORY ../examples DESTINATION ${data} FILES_MATCHING PATTERN *.mlir)
install(DIRECTORY ../monitoring/dashboards ../monitoring/provisioning DESTINATION ${data}/monitoring)
install(FILES ../monitoring/alerts.yaml DESTINATION ${data}/monitoring)
install(DIRECTORY ../docs TYPE DOC)
install(FILES ../README.md ../CHANGELOG.md ../CONTRIBUTING.md ../LICENSE TYPE DOC)
install(DIRECTORY systemd/ DESTINATION lib/systemd/system)

set(completion ${CMAKE_CURRENT_BINARY_DIR}/completion/hlofarm)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/completion)
install(CODE "execute_process(COMMAND \"$<TARGET_FILE:hlofarm>\" completion OUTPUT_FILE \"${completion}\"
                              COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The hlofarm authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "batch compilation farm for HLO and StableHLO models")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Compiles, tunes and runs machine-learning models, on one machine or on many.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The libraries are opened at run time, so dpkg-shlibdeps cannot see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, libdnnl2, libgomp1, libopenblas0-openmp, libxnnpack0")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3-venv)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
include(CPack)

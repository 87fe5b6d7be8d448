# The everyday commands; docs/contributors/development.md explains them.
.PHONY: all test test-full test-farm test-deploy test-package test-page test-python test-sanitize test-threads triton fuzz demo benchmark lint format install deb clean
.NOTPARALLEL:
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 30
SOAK_PROGRAMS ?= 1000
SOAK_LARGE_PROGRAMS ?= 200
SIMULATION_SEEDS ?= 100000
CTEST = ctest --output-on-failure --no-tests=error --parallel $$(nproc)

all:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset default
	cmake --build build $(if $(TARGET),--target $(TARGET))

triton:
	@scripts/install-packages triton
	scripts/install-triton

test: all triton
	$(CTEST) --test-dir build

test-full: test test-sanitize test-threads fuzz test-farm test-deploy test-package test-page test-python
	build/bin/soak cpu 0 $(SOAK_PROGRAMS)
	build/bin/sweep cpu dots 0 100
	build/bin/sweep cpu convolutions 0 100
	build/bin/soak large cpu 0 $(SOAK_LARGE_PROGRAMS)

# The farm's fault tests at their full size.
test-farm: all
	build/bin/simulate 0 $(SIMULATION_SEEDS)
	HLOFARM_TEST_KILLS=200 HLOFARM_TEST_STALL_SECONDS=30 HLOFARM_TEST_BLOB_MEGABYTES=1024 HLOFARM_TEST_SOAK_ROUNDS=200 \
	  build/bin/farm_test '[fault-9],[fault-22],[fault-33],[fault-34]'
	HLOFARM_TEST_DAMAGE_SEEDS=3000 build/bin/storage_test

test-deploy: all
	@scripts/install-packages deploy
	tools=$$(scripts/deploy-tools) && PATH="$$tools:$$PATH" "$$(scripts/python-tools)/pytest" tests/deploy

test-package: deb
	@scripts/install-packages deploy
	scripts/test-package $(MIRROR)

test-page: all
	@scripts/install-packages page
	"$$(scripts/python-tools)/pytest" tests/page

test-python: all
	scripts/test-python --full

test-sanitize:
	@scripts/install-packages build sanitize
	cmake --preset sanitize
	cmake --build build/sanitize
	$(CTEST) --test-dir build/sanitize

# These folders' tests start threads. The build also shows that the project builds without CUDA. The C library's
# accesses are ignored: ZeroMQ and RocksDB make so many that suppressing their reports one by one takes half an hour.
THREADED = base protocol storage runtime worker client farm
test-threads:
	@scripts/install-packages build sanitize
	cmake --preset threads
	cmake --build build/threads --target $(THREADED:%=%_test)
	TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1 suppressions=$(CURDIR)/tests/support/thread_sanitizer.txt" \
	  $(CTEST) --test-dir build/threads -R "^($$(echo $(THREADED) | tr ' ' '|'))$$"

fuzz:
	@scripts/install-packages build sanitize
	cmake --preset fuzz
	cmake --build build/fuzz --target fuzzers
	scripts/fuzz $(FUZZ_SECONDS)

demo:
	@$(MAKE) --no-print-directory all TARGET=hlofarm
	@scripts/demo

benchmark: all
	"$$(scripts/python-tools python/requirements.txt)/python" benchmarks/against_jax.py
	PYTHONPATH=$$(scripts/python-package) "$$(scripts/python-tools python/requirements.txt)/python" benchmarks/ops.py
	PYTHONPATH=$$(scripts/python-package) "$$(scripts/python-tools python/requirements.txt)/python" benchmarks/programs.py
	PYTHONPATH=$$(scripts/python-package) "$$(scripts/python-tools python/requirements.txt)/python" benchmarks/language_models.py

# clang-tidy needs the generated headers, so the build comes first.
lint: all
	@scripts/install-packages lint
	scripts/lint

format:
	@scripts/install-packages lint
	scripts/lint --format

deb:
	@scripts/install-packages package
	@$(MAKE) --no-print-directory all TARGET=hlofarm
	rm -rf build/packages
	cpack --config build/CPackConfig.cmake -B build/packages

install: all
	cmake --install build --prefix "$(PREFIX)"

clean:
	rm -rf build

# RocksDB is linked statically, because loading the shared library adds milliseconds to every process.
find_library(ROCKSDB_LIBRARY librocksdb.a REQUIRED)
hlofarm_library(storage
  PUBLIC hlofarm_protocol
  PRIVATE ${ROCKSDB_LIBRARY} libsnappy.a liblz4.a libbz2.a zstd z)

project(
  'embshard',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  # Release, because a debug build passes -G to nvcc.
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')

# xxHash is used through its header alone.
xxhash = dependency('libxxhash', version: '>=0.8', required: get_option('ssd'))
liburing = dependency('liburing', version: '>=2.0', required: get_option('io_uring'))
rocksdb = dependency('rocksdb', required: get_option('rocksdb'), include_type: 'system')
mpi = dependency('mpi', language: 'cpp', required: get_option('mpi'), include_type: 'system')
json = dependency('nlohmann_json', required: get_option('tools').enabled(), include_type: 'system')

embshard_dep = declare_dependency(
  include_directories: 'include',
  compile_args: liburing.found() ? ['-DEMBSHARD_WITH_LIBURING'] : [],
  dependencies: [
    dependency('threads'),
    liburing,
    xxhash.partial_dependency(compile_args: true, includes: true),
    json,
  ],
)
meson.override_dependency('embshard', embshard_dep)
# Apart, so that a program links RocksDB or MPI only if it uses them.
embshard_mpi_dep = mpi.found() ? declare_dependency(dependencies: [embshard_dep, mpi]) : mpi
embshard_rocksdb_dep = rocksdb.found() ? declare_dependency(dependencies: [embshard_dep, rocksdb]) : rocksdb

# The rest builds the project's own programs, which a parent project gets only by asking.
foreach part : ['tools', 'tests', 'examples', 'benchmarks']
  set_variable(part + '_option', get_option(part).disable_auto_if(meson.is_subproject()))
endforeach
if not (tools_option.allowed() or tests_option.allowed() or examples_option.allowed() or benchmarks_option.allowed())
  subdir_done()
endif

add_project_arguments('-Wconversion', '-Wshadow', language: 'cpp')

has_cuda = add_languages('cuda', native: false, required: get_option('cuda'))
if has_cuda
  foreach arch : get_option('gpu_arch')
    add_project_arguments(f'-gencode=arch=compute_@arch@,code=[sm_@arch@,compute_@arch@]', language: 'cuda')
  endforeach
  add_project_arguments('-std=c++20', '-lineinfo', language: 'cuda')
  add_project_link_arguments('-cudart=shared', language: 'cuda')
  cudart = dependency('cuda', modules: ['cudart'], static: false, include_type: 'system')
endif

# Meson 1.0 does not rebuild a .cu file when a header changes. Each is therefore a library of its own, with
# -MD -MF and this path, formatted with the folder, the library's name and the file's name.
cuda_depfile = '@0@/lib@1@.a.p/@2@.o.d'

subdir('tools')
subdir('examples')
subdir('tests')
subdir('benchmarks')

summary(
  {
    'hbm tier (CUDA toolkit)': has_cuda,
    'ssd tier (xxHash)': xxhash.found(),
    'io_uring (liburing)': liburing.found(),
    'rocksdb_storage (RocksDB)': rocksdb.found(),
    'mpi_collection (MPI)': mpi.found(),
    'embshard command (CLI11, nlohmann/json, xxHash)': has_tool,
    'tests (Boost.Test)': has_tests,
  },
  bool_yn: true,
)

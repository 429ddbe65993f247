# Only Boost's headers are used, so a copy without its libraries will do.
boost = dependency('boost', required: false, include_type: 'system')
has_tests = tests_option.require(
  cpp.has_header('boost/test/included/unit_test.hpp', dependencies: boost),
  error_message: 'the tests need Boost.Test',
).allowed()
if not has_tests
  subdir_done()
endif

# Files that instantiate kernels keep the project's options. The code around them need not be fast.
quick_to_compile = ['optimization=0']
tests_dep = declare_dependency(
  include_directories: '.',
  compile_args: '-DEMBSHARD_TEST_DATA="@0@"'.format(meson.current_source_dir() / 'data'),
  dependencies: [programs_dep, boost],
)
boost_main = static_library('boost_main', 'main.cpp', dependencies: boost, override_options: quick_to_compile)
support = static_library('support', 'support/random_lookup.cpp', dependencies: tests_dep)
models = static_library('models', 'support/random_model.cpp', dependencies: tests_dep, override_options: quick_to_compile)

# A file "folder/name_test.cpp" holds the suite "folder_name". Other compilers and processors run the kernel suites.
kernel_suites = [
  'kernel/copy_rows',
  'kernel/huge_table',
  'kernel/lookup',
  'kernel/quantize',
  'kernel/threads',
  'moe/operations',
  'precision/fp8',
  'precision/greedy',
  'precision/integer',
  'precision/user',
]
cpu_suites = [
  'core/half',
  'core/thread_pool',
  'io/npy',
  'serving/collection',
  'serving/miss_rules',
  'serving/prefetch',
  'serving/table',
  'serving/virtual_table',
  'sharding/bucketize',
  'sharding/hosts',
  'sharding/planner',
  'sharding/strategies',
  'storage/conformance',
  'storage/in_place',
  'tier/host_cache',
]
fault_suites = []
if json.found()
  cpu_suites += ['io/checkpoint', 'io/plan_file', 'io/safetensors']
endif
if json.found() and xxhash.found()
  cpu_suites += 'io/collection_file'
endif
if xxhash.found()
  cpu_suites += ['io/table_file', 'storage/direct_file', 'tier/mapped']
  fault_suites += ['faults/damage', 'faults/reads', 'faults/writes']
endif
if rocksdb.found()
  cpu_suites += 'storage/rocksdb'
endif
openmp = dependency('openmp', required: false)
if openmp.found()
  cpu_suites += 'core/openmp_executor'
endif
tbb = dependency('tbb', required: false)
if tbb.found()
  cpu_suites += 'core/tbb_executor'
endif

wrapped = ['-Wl,--wrap=syscall']
foreach call : ['fcntl64', 'flock', 'fsync', 'io_uring_submit', 'linkat', 'open64', 'pread64', 'rename', 'unlink', 'write']
  wrapped += '-Wl,--wrap=' + call
endforeach
# Fortified calls have other names.
intercepted = declare_dependency(sources: 'support/system_calls.cpp', compile_args: '-U_FORTIFY_SOURCE', link_args: wrapped)

foreach group, program : {
  'kernels': {'name': 'kernel_tests', 'suites': kernel_suites, 'needs': []},
  'around_kernels': {'name': 'cpu_tests', 'suites': cpu_suites, 'needs': [openmp, tbb, rocksdb]},
  'faults': {'name': 'fault_tests', 'suites': fault_suites, 'needs': [intercepted]},
}
  if program['suites'] == []
    continue
  endif
  quick_sources = ['support/allocations.cpp']
  kernel_sources = []
  foreach suite : program['suites']
    if suite in ['precision/fp8', 'precision/integer', 'precision/user']
      kernel_sources += suite + '_test.cpp'
    else
      quick_sources += suite + '_test.cpp'
    endif
  endforeach
  built = executable(
    program['name'],
    quick_sources,
    link_whole: kernel_sources == [] ? [] : static_library('own_kernels', kernel_sources, dependencies: tests_dep),
    link_with: [boost_main, support] + (group == 'around_kernels' ? [models] : []),
    dependencies: [tests_dep, kernels_dep, program['needs']],
    override_options: quick_to_compile,
  )
  foreach suite : program['suites']
    test(suite, built, args: '--run_test=' + suite.underscorify(), suite: group, timeout: 1500)
  endforeach
endforeach

mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  mpi_test = executable(
    'mpi_test',
    'distributed/mpi_test.cpp',
    link_with: [boost_main, support, models],
    dependencies: [tests_dep, kernels_dep, mpi],
    override_options: quick_to_compile,
  )
  # Local ranks over shared memory: more of them than cores, and as root in a container.
  open_mpi = {
    'OMPI_ALLOW_RUN_AS_ROOT': '1',
    'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
    'OMPI_MCA_rmaps_base_oversubscribe': '1',
    'PRTE_MCA_rmaps_default_mapping_policy': ':oversubscribe',
    'OMPI_MCA_mpi_yield_when_idle': '1',
    'OMPI_MCA_btl': '^tcp,openib',
  }
  foreach ranks : ['1', '2', '3', '4']
    test(f'mpi on @ranks@ ranks', mpirun, args: ['-n', ranks, mpi_test], env: open_mpi, suite: 'mpi', timeout: 300, is_parallel: false)
  endforeach
endif

# `./dev torchrec` builds and runs it.
if json.found()
  executable(
    'torchrec_test',
    'torchrec/torchrec_test.cpp',
    link_with: boost_main,
    dependencies: [tests_dep, kernels_dep],
    override_options: quick_to_compile,
    build_by_default: false,
  )
endif

# `./dev moe-peers` builds and calls it.
shared_module('bridge', 'peers/bridge.cpp', dependencies: kernels_dep, override_options: quick_to_compile, build_by_default: false)

if get_option('golden_dir') != '' and json.found() and xxhash.found()
  golden = static_library(
    'golden',
    'golden_test.cpp',
    cpp_args: '-DEMBSHARD_GOLDEN_DIR="@0@"'.format(get_option('golden_dir')),
    dependencies: tests_dep,
    override_options: quick_to_compile,
  )
  golden_test = executable(
    'golden_test',
    link_whole: golden,
    link_with: boost_main,
    dependencies: any_table_dep,
    link_language: 'cpp',
  )
  test('golden', golden_test, suite: 'cpu', timeout: 300)
else
  golden = []
endif

cuda_suites = [
  'kernel/cuda/fast_math',
  'kernel/cuda/formats',
  'kernel/cuda/lookup',
  'kernel/cuda/quantize',
  'moe/gpu',
  'serving/gpu_collection',
  'serving/gpu_prefetch',
  'serving/gpu_reader',
  'serving/table_batch',
  'sharding/routing',
  'tier/cached',
  'tier/hbm',
]
if has_cuda
  needs_gpu = static_library('needs_gpu', 'support/needs_gpu.cpp', dependencies: [boost, cudart], override_options: quick_to_compile)
  cuda_parts = is_variable('golden_test') ? {'golden': golden} : {}
  foreach suite : cuda_suites
    name = suite.underscorify()
    depfile = cuda_depfile.format(meson.current_build_dir(), name, name + '_test.cu')
    cuda_parts += {
      suite: static_library(
        name,
        suite + '_test.cu',
        cuda_args: ['-MD', '-MF', depfile] + (suite.endswith('fast_math') ? ['--use_fast_math'] : []),
        dependencies: tests_dep,
        override_options: quick_to_compile,
      ),
    }
  endforeach
  # A program each, so that no suite runs kernels that another compiled with other flags.
  foreach suite, part : cuda_parts
    program = executable(
      'gpu_' + suite.underscorify(),
      link_whole: [part, needs_gpu],
      link_with: [boost_main, support, models],
      dependencies: [tests_dep, any_table_dep],
      link_language: 'cpp',
    )
    test(suite + ' on a GPU', program, suite: 'cuda', timeout: 1500)
  endforeach
else
  foreach suite : cuda_suites
    test(suite + ' on a GPU', find_program('sh'), args: ['-c', 'echo "no CUDA toolkit"; exit 77'], suite: 'cuda')
  endforeach
endif

foreach policy, message : {
  'precision': 'a precision must have static float code',
  'sharding': 'a sharding must have plan cut',
  'tier': 'a tier must have a static name',
  'storage': 'a storage must be built from',
}
  test(
    'a wrong ' + policy + ' is explained',
    find_program('compile/refuses.sh'),
    args: [message, cpp.cmd_array(), '-std=c++20', '-fsyntax-only', '-DWRONG_' + policy.to_upper()]
    + ['-I' + meson.project_source_root() / 'include', files('compile/wrong_policies.cpp')],
    suite: 'cpu',
    timeout: 120,
  )
endforeach

if has_tool
  test('tool', find_program('python3'), args: [files('tool/cli_test.py'), tool], suite: 'cpu', timeout: 120)
endif

if examples_option.allowed()
  prints = find_program('compile/prints.sh')
  test('README example', prints, args: ['[3, 33] [1, 16]', readme_example], suite: 'cpu')
  test('own storage', prints, args: ['[3, 33] after 2 reads, and then after 0', own_storage_program], suite: 'cpu')
  test('MoE layer', prints, args: ['agrees with a plain loop', moe_layer_program], suite: 'cpu')
  test('demo', prints, args: ['Error against FP32: 6.', demo_program], suite: 'cpu', timeout: 120)
  if has_cuda
    test('own kernel on a GPU', prints, args: ['Scores: 21 58 0', own_kernel_program], suite: 'cuda')
  endif
endif

if not benchmarks_option.allowed()
  subdir_done()
endif

foreach name : has_cuda ? ['counted', 'report'] : []
  compiled = static_library(
    name,
    f'gpu/@name@.cu',
    cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), name, f'gpu_@name@.cu')],
    dependencies: programs_dep,
    build_by_default: false,
  )
  executable(
    'gpu_' + name,
    objects: compiled.extract_all_objects(recursive: false),
    dependencies: gpu_kernels_dep,
    link_language: 'cpp',
    build_by_default: false,
  )
endforeach

shared_module('moe_bench', 'moe/ours.cpp', dependencies: kernels_dep, build_by_default: false)

if has_tool
  executable('live_bench', 'live/main.cpp', dependencies: [kernels_dep, cli11], build_by_default: false)
endif

if has_tool and rocksdb.found()
  executable(
    'ssd_bench',
    'ssd/main.cpp',
    'ssd/all_hits.cpp',
    'ssd/hit_rates.cpp',
    'ssd/memory_cap.cpp',
    'ssd/peers.cpp',
    'ssd/prefetch.cpp',
    'ssd/uniform.cpp',
    dependencies: [kernels_dep, rocksdb, cli11],
    build_by_default: false,
  )
endif

if torch_dir == '' or not cli11.found() or not json.found()
  subdir_done()
endif

executable(
  'cpu_bench',
  'cpu/main.cpp',
  'cpu/lookups.cpp',
  'cpu/peers.cpp',
  'cpu/quantizing.cpp',
  'cpu/report.cpp',
  'cpu/threads.cpp',
  dependencies: [kernels_dep, torch, cli11],
  build_rpath: torch_dir / 'lib',
  build_by_default: false,
)

if xxhash.found()
  executable(
    'model_bench',
    'model/main.cpp',
    'model/dlrm.cpp',
    'model/peers.cpp',
    'model/planned.cpp',
    include_directories: '../examples',
    dependencies: [kernels_dep, torch, cli11, dependency('dl')],
    build_rpath: torch_dir / 'lib',
    build_by_default: false,
  )
endif

# What the tool, the tests and the examples share. Kernels take long to compile, so each is built once.
programs_dep = declare_dependency(
  include_directories: '..',
  compile_args: xxhash.found() ? ['-DEMBSHARD_HAS_XXHASH'] : [],
  dependencies: embshard_dep,
)

kernel_libraries = {}
all_kernels = []
foreach precision : ['int4', 'int2', 'int8', 'int8_half', 'bf16', 'fp16', 'fp32']
  built = static_library(
    'kernels_' + precision,
    'kernels.cpp',
    cpp_args: '-DEMBSHARD_PREBUILD=' + precision,
    dependencies: programs_dep,
    build_by_default: false,
  )
  kernel_libraries += {precision: built}
  all_kernels += built
endforeach
list_kernels = static_library('list_kernels', 'list_kernels.cpp', dependencies: programs_dep, build_by_default: false)
kernels_dep = declare_dependency(link_with: [all_kernels, list_kernels], dependencies: programs_dep)

if has_cuda
  gpu_kernels = static_library(
    'gpu_kernels',
    'gpu_kernels.cu',
    cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), 'gpu_kernels', 'gpu_kernels.cu')],
    dependencies: programs_dep,
    build_by_default: false,
  )
  gpu_kernels_dep = declare_dependency(link_with: gpu_kernels, dependencies: [kernels_dep, cudart])
  any_table = static_library(
    'any_table',
    'any_table.cu',
    cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), 'any_table', 'any_table.cu')],
    dependencies: programs_dep,
    build_by_default: false,
  )
else
  any_table = static_library('any_table', 'any_table.cpp', dependencies: programs_dep, build_by_default: false)
endif
any_table_dep = declare_dependency(link_with: any_table, dependencies: has_cuda ? gpu_kernels_dep : kernels_dep)

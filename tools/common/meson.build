# What the tool, the tests, the examples and the benchmarks share.
programs_dep = declare_dependency(
  include_directories: '..',
  compile_args: xxhash.found() ? ['-DEMBSHARD_HAS_XXHASH'] : [],
  dependencies: has_library ? embshard_compiled_dep : embshard_dep,
)

# The programs of the GPU kit run on a machine that may have an older C++ library.
kit_dep = declare_dependency(link_args: ['-static-libstdc++', '-static-libgcc'])

cuda_link_dep = has_cuda ? cudart.partial_dependency(link_args: true, links: true) : declare_dependency()
any_table = []
if has_open
  any_table = static_library(
    'any_table',
    has_cuda and not has_library ? 'any_table.cu' : 'any_table.cpp',
    cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), 'any_table', 'any_table.cu')],
    dependencies: [programs_dep, has_library ? embshard_open_dep : []],
    build_by_default: false,
  )
endif
any_table_dep = declare_dependency(link_with: any_table, dependencies: [programs_dep, cuda_link_dep])

# The compiled library: the files of embshard.cpp and embshard.cu, each by itself so that they compile side by side.
objects = []

# Sanitizers make optimizing slow, and only the kernels are too slow to run without it.
is_optimized = get_option('optimization') != '0' and get_option('b_sanitize') == 'none'

# Each share is an object file, and a program links only those that have a precision which it names.
shares = 3
foreach share : range(shares)
  part = static_library(
    f'cpu_kernels_@share@',
    'cpu_kernels.cpp',
    cpp_args: [f'-DEMBSHARD_SHARE=@share@', f'-DEMBSHARD_SHARES=@shares@'],
    dependencies: embshard_dep,
    pic: true,
    build_by_default: false,
  )
  objects += part.extract_all_objects(recursive: false)
endforeach

if json.found()
  part = static_library(
    'json',
    'json.cpp',
    cpp_args: xxhash.found() ? [] : ['-DEMBSHARD_WITHOUT_XXHASH'],
    dependencies: embshard_dep,
    # It only reads headers and plans, and nlohmann/json is slow to optimize.
    override_options: is_optimized ? ['optimization=1'] : ['optimization=0'],
    pic: true,
    build_by_default: false,
  )
  objects += part.extract_all_objects(recursive: false)
endif

cuda_objects = []
foreach name : has_cuda ? ['cuda_kernels', 'cuda_runtime'] : []
  part = static_library(
    name,
    name + '.cu',
    cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), name, name + '.cu')],
    dependencies: embshard_dep,
    pic: true,
    build_by_default: false,
  )
  # As a plain object file, or Meson would link every program that uses the library with nvcc.
  cuda_objects += custom_target(
    input: part.extract_all_objects(recursive: false),
    output: name + '.o',
    command: ['cp', '@INPUT@', '@OUTPUT@'],
  )
endforeach

compiled_library = static_library(
  'embshard',
  ['runtime.cpp'] + (xxhash.found() ? ['ssd.cpp'] : []),
  cuda_objects,
  objects: objects,
  cpp_args: '-fno-semantic-interposition',
  override_options: is_optimized ? [] : ['optimization=0'],
  dependencies: embshard_dep,
  pic: true,
  build_by_default: not meson.is_subproject(),
  install: not meson.is_subproject(),
)

embshard_compiled_dep = declare_dependency(
  compile_args: '-DEMBSHARD_SEPARATE_COMPILATION',
  link_with: compiled_library,
  dependencies: embshard_dep,
)
meson.override_dependency('embshard-compiled', embshard_compiled_dep)

if not meson.is_subproject()
  pkgconfig.generate(
    name: 'embshard-compiled',
    description: description,
    extra_cflags: '-DEMBSHARD_SEPARATE_COMPILATION',
    libraries: ['-L${libdir}', '-lembshard'],
    requires: liburing.found() ? 'embshard-io_uring' : 'embshard',
    kwargs: package,
  )
endif

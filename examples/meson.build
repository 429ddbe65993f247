if not examples_option.allowed()
  subdir_done()
endif

if has_cuda
  foreach name : ['demo', 'own_kernel']
    compiled = static_library(
      name,
      name + '.cu',
      cuda_args: ['-MD', '-MF', cuda_depfile.format(meson.current_build_dir(), name, name + '.cu')],
      dependencies: programs_dep,
    )
    program = executable(
      name,
      objects: compiled.extract_all_objects(recursive: false),
      link_with: kernel_libraries['int4'],
      dependencies: [programs_dep, cudart],
      link_language: 'cpp',
    )
    set_variable(name + '_program', program)
  endforeach
else
  demo_program = executable('demo', 'demo.cpp', link_with: kernel_libraries['int4'], dependencies: programs_dep)
endif

own_storage_program = executable('own_storage', 'own_storage.cpp', link_with: kernel_libraries['int4'], dependencies: programs_dep)

if xxhash.found()
  serving_program = executable('serving', 'serving.cpp', link_with: kernel_libraries['int4'], dependencies: programs_dep)
endif

moe_layer_program = executable('moe_layer', 'moe_layer.cpp', dependencies: embshard_dep)

readme_source = custom_target(
  input: '../README.md',
  output: 'readme.cpp',
  command: [find_program('awk'), '/^```cpp/ { inside = 1; next } /^```/ && inside { exit } inside', '@INPUT@'],
  capture: true,
)
readme_example = executable('readme', readme_source, dependencies: embshard_dep)

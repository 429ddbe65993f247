subdir('prebuilt')

cli11 = dependency('CLI11', required: tools_option, include_type: 'system')
has_tool = tools_option.require(
  cli11.found() and json.found() and xxhash.found(),
  error_message: 'the embshard command needs CLI11, nlohmann/json and xxHash',
).allowed()

if has_tool
  tool = executable(
    'embshard',
    'cli/main.cpp',
    'cli/files.cpp',
    'cli/lookup.cpp',
    'cli/measure.cpp',
    'cli/placement.cpp',
    'cli/plan.cpp',
    'cli/plan_picture.cpp',
    'cli/progress.cpp',
    'cli/convert.cpp',
    'cli/inspect.cpp',
    cpp_args: '-DEMBSHARD_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [any_table_dep, cli11],
    link_language: 'cpp',
    # Each file would spend most of its time on the same headers.
    override_options: ['unity=on', 'unity_size=16'],
    install: true,
  )
endif

project('consumer', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain'])
executable('consumer', 'main.cpp', cpp_args: '-DWITH_SSD', dependencies: dependency('embshard-' + get_option('part')))

folder = get_option('datadir') / 'cmake' / 'embshard'

# Relative where possible, so that an installation can be moved.
values = {'version': meson.project_version(), 'needed': liburing.found() ? 'io_uring' : 'embshard'}
foreach name, directory : {'headers': get_option('includedir'), 'libraries': get_option('libdir')}
  path = get_option('prefix') / directory
  if not folder.startswith('/') and not directory.startswith('/')
    path = directory
    foreach level : folder.split('/')
      path = '..' / path
    endforeach
  endif
  values += {name: path}
endforeach

foreach name : ['embshard-config.cmake', 'embshard-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: values,
    install_dir: folder,
  )
endforeach
install_data('embshard-targets.cmake', install_dir: folder)

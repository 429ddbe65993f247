folder = get_option('datadir') / 'cmake' / 'embshard'

# Relative where possible, so that an installation can be moved.
headers = get_option('prefix') / get_option('includedir')
if not folder.startswith('/') and not get_option('includedir').startswith('/')
  headers = get_option('includedir')
  foreach level : folder.split('/')
    headers = '..' / headers
  endforeach
endif

foreach name : ['embshard-config.cmake', 'embshard-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {'headers': headers, 'version': meson.project_version()},
    install_dir: folder,
  )
endforeach
install_data('embshard-targets.cmake', install_dir: folder)

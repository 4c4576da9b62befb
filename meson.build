project(
  'fastmlp',
  'c',
  'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'b_ndebug=if-release'],
)

py = import('python').find_installation(pure: false)

install_subdir(
  'src/fastmlp',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_core', '__pycache__', 'estimators/__pycache__', 'io/__pycache__'],
)
subdir('src/fastmlp/_core')

project(
  'fastmlp',
  'c',
  'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'b_ndebug=if-release'],
)

py = import('python').find_installation(pure: false)

# Meson excludes by name, not by pattern, so each subpackage's bytecode folder has to be named.
bytecode_folders = run_command(
  py,
  '-c',
  '''import pathlib, sys
root = pathlib.Path(sys.argv[1])
print(*(p.with_name("__pycache__").relative_to(root) for p in root.rglob("__init__.py")))''',
  meson.project_source_root() / 'src/fastmlp',
  check: true,
).stdout().split()

install_subdir(
  'src/fastmlp',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_core'] + bytecode_folders,
)
subdir('src/fastmlp/_core')

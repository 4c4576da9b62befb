fs = import('fs')
cc = meson.get_compiler('c')
if cc.get_id() == 'msvc'
  error('fastmlp needs vector extensions, which MSVC lacks. Set CC=clang.')
endif
libm = cc.find_library('m', required: false)

numpy_headers = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)
scipy_folder = run_command(
  py,
  '-c',
  'import importlib.util; print(*importlib.util.find_spec("scipy").submodule_search_locations)',
  check: true,
).stdout().strip()
blas_has_own_integer = run_command(
  py,
  '-c',
  'import pathlib, sys; print("blas_int" in pathlib.Path(sys.argv[1]).read_text())',
  scipy_folder / 'linalg/cython_blas.pxd',
  check: true,
).stdout().strip() == 'True'
blas_integer = configure_file(
  input: 'blas_integer.pxd.in',
  output: 'blas_integer.pxd',
  configuration: {
    'DECLARATION': blas_has_own_integer ? 'from scipy.linalg.cython_blas cimport blas_int' : 'ctypedef int blas_int',
  },
)

cython_args = [
  '-I', meson.project_source_root() / 'src',
  '-I', meson.current_source_dir(),
  '-I', meson.current_build_dir(),
  '-I', fs.parent(scipy_folder),  # under pyenv, the Cython that runs may be another Python's
  '-X', 'language_level=3,cdivision=True,infer_types=True,auto_pickle=False',
]
# Neither math flag changes a result; they let square roots and selects vectorise.
c_args = [
  '-I' + numpy_headers.stdout().strip(),
  '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION',
  cc.get_supported_arguments(
    '-fno-math-errno',
    '-fno-trapping-math',
    '-ffp-contract=fast',
    '--param=avoid-fma-max-bits=0',  # or GCC may round one loop's sums differently from another's
    # A matrix passed to a function goes through memory, and stalls a small network's every layer.
    '--param=inline-unit-growth=400',
    '--param=max-inline-insns-single=500',
    '-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign',  # `rep stos` starts slowly
    '-Wno-attributes',  # a function in a .pxd file has to say `inline`, even one that is `outlined`
    '-Wno-psabi',
    '-Wno-unused-but-set-variable',  # what is left of a `check` in a release build
    '-Wno-unused-function',  # Cython writes converters for structs that nothing converts
  ),
]

instruction_sets = {'baseline': get_option('emulate_avx512') ? ['-DEMULATE_AVX512'] : []}
built_flags = []
foreach isa, level : {'avx2': 'x86-64-v3', 'avx512': 'x86-64-v4'}
  wanted = host_machine.cpu_family() == 'x86_64' and isa in get_option('x86_extensions')
  built_flags += '-DBUILT_@0@=@1@'.format(isa.to_upper(), wanted.to_int())
  if wanted
    # Haswell ignores PREFETCHW. Clang would split 512-bit vectors in two unless it is told.
    instruction_sets += {isa: ['-march=' + level, '-mprfchw', '-mprefer-vector-width=512']}
  endif
endforeach

modules = {
  'features': ['features.pyx', []],
  'inverse_hessian': ['inverse_hessian.pyx', []],
  'platform/blas_threads': ['platform/blas_threads.pyx', []],
  'platform/claims': ['platform/claims.pyx', []],
  'platform/cpu': ['platform/cpu.pyx', built_flags],
  'platform/workers': ['platform/workers.pyx', []],
}
foreach isa, isa_args : instruction_sets
  foreach dtype, bytes : {'float32': '4', 'float64': '8'}
    name = f'engine_@isa@_@dtype@'
    modules += {name: [fs.copyfile('engine.pyx', name + '.pyx'), [isa_args, '-DREAL_BYTES=' + bytes]]}
  endforeach
endforeach

foreach name, module : modules
  path = 'fastmlp/_core' / name
  py.extension_module(
    fs.name(path),
    module[0],
    c_args: [c_args, module[1]],
    cython_args: [cython_args, '--module-name', path.replace('/', '.')],
    dependencies: libm,
    subdir: fs.parent(path),
    install: true,
  )
endforeach

py.install_sources(
  '__init__.py',
  'builds.py',
  'description.py',
  'engine.pyi',
  'features.pyi',
  'inverse_hessian.pyi',
  'records.py',
  'platform/__init__.py',
  'platform/blas_library.py',
  'platform/blas_threads.pyi',
  'platform/claims.pyi',
  'platform/cpu.pyi',
  'platform/machine.py',
  'platform/workers.pyi',
  subdir: 'fastmlp/_core',
  preserve_path: true,
)

# shellcheck shell=bash
# Creates and enters the conda environments. Sourced by ./dev, which sets $root.

state=$root/.dev
build_env=$state/env
test_env=$state/test-env
docs_env=$state/docs-env
cudnn_frontend=$state/cudnn-frontend
cudnn_frontend_package=nvidia-cudnn-frontend==1.22.1

die() {
  echo "dev: $*" >&2
  exit 2
}

# Installs with the pip of python3, which some systems give only to a virtual environment.
pip_install() {
  local python=python3
  if ! python3 -m pip --version >/dev/null 2>&1; then
    python3 -m venv "$state/pip" || return
    python=$state/pip/bin/python
  fi
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

# With no conda of any kind: py-rattler, a conda installer from PyPI.
create_with_rattler() {
  local prefix=$1 file=$2 packages=$state/rattler
  [[ -d $packages/rattler ]] || pip_install --target "$packages" 'py-rattler>=0.9,<1' ||
    die "set-up needs micromamba, mamba, conda, or python3 with pip"
  PYTHONPATH=$packages python3 "$root/scripts/create_environment.py" "$file" "$prefix" "$state/packages"
}

create_environment() {
  local prefix=$1 file=$2 specs=() tool
  mapfile -t specs < <(sed -n '/^dependencies:/,$s/^  - \(.*[^:]\)$/\1/p' "$file")
  for tool in micromamba mamba conda; do
    if command -v $tool >/dev/null; then
      MAMBA_ROOT_PREFIX=$state/mamba CONDA_PKGS_DIRS=$state/packages \
        $tool create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}"
      return
    fi
  done
  printf '%s\n' "${specs[@]}" >"$state/specs"
  create_with_rattler "$prefix" "$state/specs"
}

# An environment is made anew when its file, or the checkout's place, has changed.
# Any further arguments are what was built against the older environment, and must go with it.
ensure_environment() {
  local prefix=$1 file=$root/$2 wanted from_pypi=()
  mkdir -p "$state"
  wanted=$(realpath -m "$prefix" && grep -v '^#' "$file")
  [[ $(cat "$prefix/.made-from" 2>/dev/null) == "$wanted" ]] && return
  echo "dev: installing $2 into $prefix" >&2
  if [[ -e $prefix ]]; then rm -rf "$prefix" "${@:3}"; fi
  create_environment "$prefix" "$file" >&2
  mapfile -t from_pypi < <(sed -n 's/^      - //p' "$file")
  if [[ ${#from_pypi[@]} -gt 0 ]]; then
    "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore "${from_pypi[@]}" >&2
  fi
  echo "$wanted" >"$prefix/.made-from"
  hash -r
}

# The cuda plugin needs these headers, which conda-forge lacks. CMake looks for nvcc in the same places.
ensure_cudnn_frontend() {
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin:/usr/local/cuda/bin command -v nvcc >/dev/null || return 0
  [[ $(cat "$cudnn_frontend/.made-from" 2>/dev/null) == "$cudnn_frontend_package" ]] && return
  echo "dev: installing $cudnn_frontend_package into $cudnn_frontend" >&2
  rm -rf "$cudnn_frontend"
  # Only the headers are used, so the wheel need not be for this Python.
  if pip_install --no-deps --no-compile --only-binary :all: --python-version 3.13 \
    --target "$cudnn_frontend" "$cudnn_frontend_package" >&2; then
    echo "$cudnn_frontend_package" >"$cudnn_frontend/.made-from"
    rm -f "$root/build/release/configured"
  else
    echo "dev: that needs python3 with pip; without it, the cuda plugin has no convolution" >&2
  fi
}

ensure_build_environment() {
  ensure_environment "$build_env" environment.yml "$root/build"
  ensure_cudnn_frontend
  # conda names its compilers for their target; the plain names are for ./dev run.
  mkdir -p "$state/bin"
  local name
  for name in cc gcc c++ g++; do
    [[ -e $state/bin/$name ]] || ln -sf "../env/bin/x86_64-conda-linux-gnu-$name" "$state/bin/$name"
  done
}

ensure_test_environment() { ensure_environment "$test_env" environment-test.yml "$root/build"; }

ensure_docs_environment() { ensure_environment "$docs_env" environment-docs.yml; }

activate() {
  local build_dir=$1
  export PATH=$build_dir/bin:$state/bin:$build_env/bin:$test_env/bin:$PATH
  export CC=$build_env/bin/x86_64-conda-linux-gnu-gcc CXX=$build_env/bin/x86_64-conda-linux-gnu-g++
  export CMAKE_PREFIX_PATH=$build_env:$cudnn_frontend${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export PYTHONPATH=$build_dir/python${PYTHONPATH:+:$PYTHONPATH}
  export CCACHE_DIR=${CCACHE_DIR:-$state/ccache} CCACHE_BASEDIR=$root
  # The first spares a cold build a run of the preprocessor. The second allows precompiled headers.
  export CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros
}

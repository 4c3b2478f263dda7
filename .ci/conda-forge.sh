# Sourced. Sets $TEST_SERVICES_DIR, and installs programs from conda-forge in it.

# OpenSearch refuses to run as root, and other users cannot enter root's home.
if [ "$(id -u)" = 0 ]; then default=/var/cache/tailrace-services; else default=$HOME/.cache/tailrace-services; fi
export TEST_SERVICES_DIR=${TEST_SERVICES_DIR:-$default}
umask 022
mkdir -p "$TEST_SERVICES_DIR"

from_conda_forge() {
    local name=$1 version=$2 prefix=$TEST_SERVICES_DIR/$1
    [ -e "$prefix/.installed-$version" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed to install $name: https://mamba.readthedocs.io" >&2
        exit 1
    fi
    echo "Installing $name $version in $prefix"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$name=$version"
    touch "$prefix/.installed-$version"
}

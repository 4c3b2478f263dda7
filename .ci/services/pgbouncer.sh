#!/usr/bin/env bash
# Debian's PgBouncer, with the libraries that this machine lacks. They are unpacked, so that no service starts.
set -euo pipefail
prefix=${TEST_SERVICES_DIR:?run .ci/install-services}/pgbouncer
[ -e "$prefix/.installed" ] && exit

echo "Installing PgBouncer in $prefix"
rm -rf "$prefix"
mkdir -p "$prefix/apt/lists/partial" "$prefix/apt/archives/partial"
cd "$prefix"
apt=(apt-get -qq -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" -o Debug::NoLocking=1 install --download-only --reinstall --no-install-recommends pgbouncer
for package in apt/archives/*.deb; do
    dpkg --extract "$package" .
done
rm -r apt
touch .installed

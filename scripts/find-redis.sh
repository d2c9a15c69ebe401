# Sourced from the repository's root. Exports REDIS_SERVER, and installs a server if there is none.
# shellcheck shell=sh

has_command() {
    command -v "$1" >/dev/null 2>&1
}

run_as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif has_command sudo; then
        sudo "$@"
    else
        echo "Installing needs root, and there is no sudo. Run as root: $*" >&2
        return 1
    fi
}

# Debian's redis-server package starts a service. Its redis-tools package holds the same program
# as redis-check-rdb, which is the server when it is called by that name.
link_debian_server() {
    [ -f /etc/debian_version ] && has_command redis-check-rdb || return 1
    mkdir -p target/redis
    ln -sf "$(command -v redis-check-rdb)" target/redis/redis-server
    REDIS_SERVER=$PWD/target/redis/redis-server
}

find_server() {
    REDIS_SERVER=$(command -v redis-server || command -v valkey-server) || link_debian_server
}

# None of these starts a service.
install_server() {
    if has_command apt-get; then
        echo "No Redis server found. Installing redis-tools with apt-get; no service is started."
        run_as_root apt-get update -qq &&
            run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y redis-tools
        return
    fi
    for manager in dnf apk pacman brew; do
        has_command "$manager" || continue
        echo "No Redis server found. Installing one with $manager; no service is started."
        case $manager in
            dnf) run_as_root dnf install -y valkey || run_as_root dnf install -y redis ;;
            apk) run_as_root apk add redis || run_as_root apk add valkey ;;
            pacman) run_as_root pacman -S --needed --noconfirm valkey ;;
            brew) brew install redis ;;
        esac
        return
    done
    return 1
}

if [ -z "${REDIS_SERVER:-}" ] && ! find_server && ! { install_server >&2 && find_server; }; then
    echo "Install Redis 6.2 or later or Valkey, or set REDIS_SERVER to the server program." >&2
    exit 1
fi
if ! "$REDIS_SERVER" --version >/dev/null; then
    echo "REDIS_SERVER is '$REDIS_SERVER', which cannot be run." >&2
    exit 1
fi
# Cargo runs each package's tests in that package's directory.
case $REDIS_SERVER in
    /*) ;;
    */*) REDIS_SERVER=$PWD/$REDIS_SERVER ;;
esac
export REDIS_SERVER

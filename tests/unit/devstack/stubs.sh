#!/bin/bash
# Stands in for DevStack. What would touch the machine is only written down.

function note {
    (IFS='|' && echo "$*") >>"$CALLS"
}

for name in define_plugin pip_install create_service_user recreate_database \
    get_or_add_user_project_role run_process stop_process \
    install_apache_uwsgi get_or_create_service get_or_create_endpoint; do
    eval "function $name { note $name \"\$@\"; }"
done

function echo_summary { :; }
function sudo { "$@"; }
function sleep { :; }
function uwsgi { :; }
function wait_for_service { return "${STATUS_api:-0}"; }
function remove_uwsgi_config { rm -f "$1"; }

function write_uwsgi_config {
    note write_uwsgi_config "$@"
    echo "[uwsgi]" >"$1"
}

function die {
    echo "$2" >&2
    exit 1
}

function trueorfalse {
    case ${!2:-$1} in
    1 | yes | [Tt]rue) echo True ;;
    *) echo False ;;
    esac
}

function enable_service {
    if [[ ",${DISABLED_SERVICES:-}," != *",$1,"* ]]; then
        ENABLED_SERVICES+=,$1
    fi
}

function is_service_enabled {
    local name
    for name; do
        if [[ ",$ENABLED_SERVICES" == *",${name/#nova/n-}"* ]]; then
            return 0
        fi
    done
    return 1
}

function get_transport_url { echo "rabbit://stack:pw@broker.invalid:5672/"; }
function get_notification_url { get_transport_url; }
function conductor_conf { echo "${NOVA_CONF%.conf}_cell$1.conf"; }

function database_connection_url {
    echo "mysql+pymysql://root:pw@db.invalid/$1?charset=utf8&plugin=dbcounter"
}

# "pythonSTUB -m venv DIR" makes programs that exit as STATUS_* say.
function pythonSTUB {
    local name
    mkdir -p "$3/bin"
    for name in pip bayplan bayplan-{engine,manage,status}; do
        {
            echo '#!/bin/bash'
            declare -f note
            echo "note $name \"\$@\""
            echo "exit \${STATUS_${name//-/_}:-0}"
        } >"$3/bin/$name"
        chmod +x "$3/bin/$name"
    done
}

# ini_lines 1|0 FILE SECTION OPTION: the option's lines, or all the others.
function ini_lines {
    awk -v wanted="$1" -v header="[$3]" -v option="$4" '
        /^\[/ { inside = $0 == header }
        (inside && $1 == option) == wanted' "$2"
}

function iniget_multiline { ini_lines 1 "$@" | cut -d= -f2- | xargs; }
function iniget { iniget_multiline "$@"; }

function iniset_multiline {
    local rest value
    rest=$(ini_lines 0 "$@")
    printf '%s\n[%s]\n' "$rest" "$2" >"$1"
    for value in "${@:4}"; do
        echo "$3 = $value" >>"$1"
    done
}
function iniset { iniset_multiline "$@"; }

if [[ -n ${BAYPLAN_DEVSTACK:-} ]]; then
    source "$BAYPLAN_DEVSTACK/inc/ini-config"
fi

#!/bin/bash
# DevStack sources this once for each phase.

source "$BAYPLAN_DIR/devstack/lib/bayplan"

case "$1 ${2:-}" in
"stack pre-install")
    check_bayplan_settings
    ;;
"stack install")
    echo_summary "Installing Bayplan"
    if is_service_enabled bayplan-engine; then
        install_bayplan_engine
    fi
    if is_bayplan_api_enabled; then
        install_bayplan_api
    fi
    if is_service_enabled n-sch h-eng; then
        install_bayplan_plugins
    fi
    ;;
"stack post-config")
    # Nova starts after this phase, and Heat in the next.
    echo_summary "Configuring Bayplan"
    if is_service_enabled nova; then
        configure_bayplan_notifications
    fi
    if is_service_enabled n-sch; then
        configure_bayplan_filter
    fi
    if is_service_enabled h-eng; then
        configure_bayplan_heat
    fi
    if is_service_enabled bayplan-engine; then
        configure_bayplan_engine
    fi
    if is_bayplan_api_enabled; then
        configure_bayplan_api
    fi
    ;;
"stack extra")
    if is_service_enabled bayplan-engine; then
        echo_summary "Starting Bayplan"
        create_bayplan_accounts
        init_bayplan
        start_bayplan
    fi
    if is_bayplan_api_enabled; then
        start_bayplan_api
    fi
    ;;
"stack test-config")
    if is_service_enabled bayplan-engine; then
        verify_bayplan
    fi
    ;;
unstack*)
    stop_bayplan
    ;;
clean*)
    cleanup_bayplan
    ;;
esac

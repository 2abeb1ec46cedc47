"""A Cinder driver whose volumes exist in the database only."""

from cinder.volume import driver


def _nothing(self, *args, **kwargs):
    return None


class NoStorage(driver.VolumeDriver):
    VERSION = "1.0"

    check_for_setup_error = _nothing
    create_volume = create_cloned_volume = create_volume_from_snapshot = (
        _nothing
    )
    extend_volume = delete_volume = create_snapshot = delete_snapshot = (
        _nothing
    )
    create_export = ensure_export = remove_export = terminate_connection = (
        _nothing
    )

    def clone_image(self, *args, **kwargs):
        return None, True  # "done", so that Cinder copies no data

    def initialize_connection(self, volume, connector, **kwargs):
        return {"driver_volume_type": "fake", "data": {"volume_id": volume.id}}

    def get_volume_stats(self, refresh=False):
        return {
            "volume_backend_name": self.configuration.safe_get(
                "volume_backend_name"
            ),
            "vendor_name": "lab",
            "driver_version": self.VERSION,
            "storage_protocol": "none",
            "total_capacity_gb": 100000,
            "free_capacity_gb": 100000,
            "reserved_percentage": 0,
            "multiattach": True,
        }

"""Where everything is kept: paths, atomic files, journals, stage records and manifests."""

"""The layouts in which users keep labelled images: folders, manifests and class lists."""

"""Pretrained networks from a model hub, rebuilt in Keras. Their layers have the names that timm gives them."""

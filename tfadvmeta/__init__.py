"""Adversarially robust few-shot image classification. The jobs are the functions of `tfadvmeta.api`."""

__version__ = "0.3.0"

"""The processes and devices that share a job."""

from tfadvmeta.cluster.workers import join as join

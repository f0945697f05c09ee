"""The engines that tolka is compared with, each at the best settings found for it."""

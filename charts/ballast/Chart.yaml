apiVersion: v2
name: ballast
description: An operator for replicated storage that serves Kafka clients and MongoDB drivers
type: application
version: 0.1.0
appVersion: 0.1.0
# The operator's spread over nodes needs matchLabelKeys, and the resources need CEL rules.
kubeVersion: ">=1.30.0-0"

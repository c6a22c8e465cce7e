"""One module for each family of workloads. A module is found by being here, and offers `WORKLOADS`."""

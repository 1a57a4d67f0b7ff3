"""Every fault and healthy control, on real engines. `python -m benchmarks.detection --help`"""

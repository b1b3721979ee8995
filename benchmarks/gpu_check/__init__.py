"""What only a real card can show: python -m benchmarks.gpu_check"""

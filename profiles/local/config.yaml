# One machine. Each GPU job takes a card of its own, within CUDA_VISIBLE_DEVICES.
cores: all
keep-going: true
retries: 1

# riskgen counts the cards and the memory. To leave some to others:
# resources: {gpu: 1, mem_mb: 32000}

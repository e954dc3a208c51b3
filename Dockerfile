FROM python:3.11-slim

# One image serves CPU and GPU hosts: PyTorch's wheel brings its own CUDA libraries.
RUN --mount=type=cache,target=/root/.cache/pip \
    --mount=type=bind,target=/source,rw \
    pip install /source

RUN useradd --create-home --uid 1000 sepsis && install -d -o sepsis -m 700 /secrets
USER sepsis
WORKDIR /home/sepsis
ENV PYTHONUNBUFFERED=1
CMD ["faust", "-A", "stream.app", "worker"]

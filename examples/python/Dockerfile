FROM docker.io/library/python:3.11-slim
WORKDIR /var/task
RUN pip install --no-cache-dir awslambdaric aws-lambda-powertools
COPY app.py .
COPY --from=sqs-bridge:0.1.0 /sqs-bridge /sqs-bridge
USER 65532
ENTRYPOINT ["/sqs-bridge", "host", "--"]
CMD ["python", "-m", "awslambdaric", "app.handler"]

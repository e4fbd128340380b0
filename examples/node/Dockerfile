# AWS's base images bring their runtime client. Their entry point becomes the host's command.
FROM public.ecr.aws/lambda/nodejs:26
WORKDIR /var/task
COPY index.mjs .
COPY --from=sqs-bridge:0.1.0 /sqs-bridge /sqs-bridge
USER 65532
ENTRYPOINT ["/sqs-bridge", "host", "--"]
CMD ["/lambda-entrypoint.sh", "index.handler"]

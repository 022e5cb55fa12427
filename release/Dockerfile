# For binaries that are built already: the context is a directory that holds the three. `make image` prepares it.
FROM scratch
COPY pgkeel-operator pgkeel-webhook pgkeel-agent /
USER 65532:65532

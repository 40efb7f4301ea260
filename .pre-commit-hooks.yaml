- id: flow-validate
  name: flow validate
  description: Check flowengine workflows and their test files, with no key and no network.
  entry: flow validate
  language: python
  files: (^|/)workflows/[^/]+\.ya?ml$
  exclude: ^\.github/
  additional_dependencies: [".[mcp]"]

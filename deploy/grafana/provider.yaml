apiVersion: 1
providers:
  - name: banditd
    type: file
    options: { path: /var/lib/banditd }

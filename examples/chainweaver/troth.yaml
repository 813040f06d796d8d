capabilities:
  orders.refund:
    class: write
    description: Looks an order up and pays it back, as a ChainWeaver flow.
    args: { order_id: string }
    command: [sh, -c, 'chainweaver run refund.flow.yaml --tools refund_tools --format json --input "$(cat)"']
    stdin: { order_id: "${{ order_id }}" }
    env: { PYTHONPATH: ., PYTHONDONTWRITEBYTECODE: 1 }

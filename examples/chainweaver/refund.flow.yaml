type: Flow
name: refund
description: Look an order up, then pay it back.
steps:
  - { tool_name: find_order, input_mapping: { order_id: order_id } }
  - { tool_name: pay_back, input_mapping: { cents: cents } }

"""The assistant's tools, and the made-up records behind them."""

ORDERS = {"A-1042": {"items": ["Touring saddle", "Inner tube, 700 x 32"], "parcel": "PX-77310"}}
PARCELS = {"PX-77310": {"status": "out for delivery", "expected": "today, before 6 pm"}}


def find_order(order_id):
    return ORDERS.get(order_id, {"error": "no such order"})


def track_parcel(parcel_id):
    return PARCELS.get(parcel_id, {"error": "no such parcel"})


def start_return(order_id, item, reason):
    if item not in find_order(order_id).get("items", []):
        return {"error": "that item is not in the order"}
    return {"return_id": f"R{order_id}", "label_is_free": reason != "unwanted"}


def _build_tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "input_schema": schema}


HANDLERS = {handler.__name__: handler for handler in (find_order, track_parcel, start_return)}
TOOLS = [
    _build_tool(
        "find_order",
        "Look up an order's items and, once it has shipped, its parcel id.",
        order_id={"type": "string", "description": "From the confirmation email, such as A-1000."},
    ),
    _build_tool(
        "track_parcel",
        "Ask the carrier where a parcel is and when it should arrive.",
        parcel_id={"type": "string", "description": "From find_order."},
    ),
    _build_tool(
        "start_return",
        "Open a return for one item and email a label. Confirm with the customer first.",
        order_id={"type": "string"},
        item={"type": "string", "description": "Exactly as find_order names it."},
        reason={"type": "string", "enum": ["damaged", "wrong item", "unwanted"]},
    ),
]

"""A small shop, a plan for it, and the stand-in's script: a night with one of everything that the page shows."""

import json
import textwrap

from tests.board.driving import Driver

_CART = '''\
"""A customer's cart."""

from dataclasses import dataclass, field


@dataclass
class Item:
    name: str
    cents: int
    count: int = 1


@dataclass
class Cart:
    items: list[Item] = field(default_factory=list)

    def add(self, name: str, cents: int, count: int = 1) -> None:
        self.items.append(Item(name, cents, count))

    def total(self) -> int:
        return sum(item.cents * item.count for item in self.items)
'''
_CART_WITH_COUPONS = _CART.replace(
    "field\n", 'field\n\nCOUPONS = {"WELCOME": 10, "SPRING": 25}  # Percent off.\n'
).replace(
    "    def total(self) -> int:\n        return sum(item.cents * item.count for item in self.items)\n",
    '''\
    def total(self, coupon: str | None = None) -> int:
        """Return the price in cents, less any discount."""
        full = sum(item.cents * item.count for item in self.items)
        percent = COUPONS.get(coupon, 0)
        return full - full * percent // 100
''',
)


def _test(module, expression, expected):
    return textwrap.dedent(f"""\
        import unittest

        import {module}


        class Test(unittest.TestCase):
            def test_{module}(self):
                self.assertEqual({module}.{expression}, {expected!r})
        """)


def _function(module, signature, body, call, expected):
    return {
        f"{module}.py": f"def {signature}:\n    return {body}\n",
        f"test_{module}.py": _test(module, call, expected),
    }


# Each task's title, keys, files and report.
TASKS = {
    "coupons": (
        "Accept a coupon at checkout",
        "meets: 1",
        {
            "cart.py": _CART_WITH_COUPONS,
            "test_coupons.py": _test("cart", "Cart([cart.Item('Tea', 400)]).total('SPRING')", 300),
        },
        "`Cart.total` now takes a coupon, and rounds down.\n\nCaveat: an unknown code is ignored silently.",
    ),
    "shipping": (
        "Ship large orders for free",
        "meets: 2",
        _function("shipping", "fee(cents)", "0 if cents >= 5000 else 490", "fee(5000)", 0),
        "Orders of $50 or more ship for free.",
    ),
    "prices": (
        "Show prices with a thousands separator",
        "meets: 3",
        _function("prices", "show(cents)", 'f"${cents / 100:,.2f}"', "show(123400)", "$1,234.00"),
        "Prices now have a comma.",
    ),
    "stock": (
        "Refuse orders that are out of stock",
        "check: test -f cart.py",
        {"stock.py": "def has_enough(stock, name, count):\n    return stock.get(name, 0) >= count\n"},
        "Added `has_enough`.",
    ),
    "receipt": (
        "Print a receipt",
        "after: prices\nmeets: 3",
        _function("receipt", "line(name, price)", 'f"{name:6}{price}"', "line('Tea', '$4.00')", "Tea   $4.00"),
        "Each item gets one line.",
    ),
    "tax": ("Add sales tax", "", {}, "Is shipping taxed too, or only the goods?\nSTATUS: blocked"),
    "invoice": ("Send an invoice by mail", "after: tax", {"invoice.py": "SENDER = 'shop'\n"}, "Sent by mail."),
}
_CRITERIA = """\
### Criteria

1. A coupon lowers the total.
2. Large orders ship for free.
3. The customer gets a receipt by mail.
"""
_VERDICTS = [
    {"criterion": 1, "verdict": "met", "evidence": "With `SPRING`, a cart of $4.00 came to $3.00."},
    {"criterion": 2, "verdict": "met", "evidence": "`fee(5000)` gave 0."},
    {"criterion": 3, "verdict": "untried", "evidence": "There is no mail server to send it through."},
]
_REVISION = _CART_WITH_COUPONS.replace("COUPONS.get(coupon, 0)", "COUPONS[coupon] if coupon else 0")


def prepare(world):
    board = Driver(world)
    board.path = world.root / "checkout.md"
    prices = _function("prices", "show(cents)", 'f"${cents / 100:.2f}"', "show(123400)", "$1234.00")
    board.commit({".gitignore": "__pycache__/\n", "cart.py": _CART, **prices})
    rules = {"asks for changes": [f"write cart.py {_REVISION}", "say An unknown code is now an error."]}
    rules["The criteria to try"] = [f"say <verdicts>{json.dumps(_VERDICTS)}</verdicts>"]
    rules["answers:"] = ["write tax.py RATE = 8", "say Only the goods are taxed."]
    for id, (_, _, files, report) in TASKS.items():
        writes = [f"write {name} {text}" for name, text in files.items()]
        rules[f"See specs/{id}"] = ["tokens 9000", "run ls", f"sleep {len(report) / 40}", *writes, f"say {report}"]
    board.rules(rules)
    tasks = [f"## {id}: {title}\n{keys}\n\nSee specs/{id}.md.\n" for id, (title, keys, _, _) in TASKS.items()]
    board.plan(*tasks, brief=_CRITERIA, gate="python3 -m unittest", workers=3, accept="agy")
    return board

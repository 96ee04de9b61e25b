"""Units of quantity: their spellings, and the metric ones that convert."""

from decimal import Decimal

from jobs.factory.money import Quantity, exact
from jobs.factory.settings import folded

# The first word of each line is how the unit is shown.
_SPELLINGS = """
mg milligram
g gr gram gramme gramm
kg kilo kilogram kilogramme kilogramm
t tonne tonnen mt metricton metrictonne
ml millilitre milliliter
cl centilitre centiliter
l lt ltr litre liter
hl hectolitre hectoliter
kl kilolitre kiloliter
m3 cbm
pcs pc pce piece ea each unit item no st stk stück
m metre meter mtr
m2 sqm
lb pound
gal gallon
ton
oz
ft
yd yard
bag
bale
barrel bbl
bottle btl
box boxes
can
carton ctn
case
crate
dozen doz
drum
jar
pack pkg
pair
pallet plt
roll
sack
sheet
tray
"""
_UNITS = {
    word + plural: line.split()[0]
    for line in _SPELLINGS.splitlines()
    for word in line.split()
    for plural in (("", "s") if len(word) > 1 else ("",))
}
_MILLIGRAMS = {"mg": 1, "g": 10**3, "kg": 10**6, "t": 10**9}
_MILLILITRES = {"ml": 1, "cl": 10, "l": 10**3, "hl": 10**5, "kl": 10**6, "m3": 10**6}


def known_unit(text: str) -> str | None:
    """`kg` for `Kilos` or `(in kg)`, and None for text that is not known as a unit."""
    return _UNITS.get(folded(text).strip("()[] ").removeprefix("in ").replace(" ", "").rstrip("."))


def unit_named(text: str) -> str:
    """Text that is given as a unit is one, known or not."""
    return known_unit(text) or folded(text)


def converted(quantity: Quantity, unit: str, into: str) -> Quantity | None:
    """None unless both are metric masses, or both metric volumes."""
    for sizes in (_MILLIGRAMS, _MILLILITRES):
        if unit in sizes and into in sizes:
            return exact(Decimal(quantity) * sizes[unit] / sizes[into])
    return None

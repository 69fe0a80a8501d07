"""What Word demands of a file and LibreOffice forgives. The orders are those of ECMA-376, for the elements in use."""

import zipfile

from lxml import etree

_ORDERS = {
    "pPr": "pStyle keepNext keepLines pageBreakBefore widowControl numPr pBdr shd tabs spacing ind contextualSpacing "
    "jc outlineLvl rPr sectPr",
    "rPr": "rStyle rFonts b bCs i iCs caps smallCaps color spacing kern sz szCs u shd vertAlign lang",
    "tbl": "tblPr tblGrid tr",
    "tblPr": "tblStyle tblStyleRowBandSize tblStyleColBandSize tblW jc tblInd tblBorders shd tblLayout tblCellMar "
    "tblLook",
    "tr": "trPr tc",
    "tc": "tcPr p",
    "tcPr": "tcW gridSpan vMerge tcBorders shd noWrap tcMar vAlign",
    "tblStylePr": "pPr rPr tblPr trPr tcPr",
    "sectPr": "headerReference footerReference type pgSz pgMar cols docGrid",
    "settings": "zoom proofState defaultTabStop characterSpacingControl savePreviewPicture compat rsids mathPr "
    "themeFontLang clrSchemeMapping doNotAutoCompressPictures shapeDefaults decimalSymbol listSeparator docId "
    "defaultImageDpi",
}
_PARTS = ("document", "styles", "settings", "footer1")


def faults_for_word(path):
    with zipfile.ZipFile(path) as package:
        roots = [etree.fromstring(package.read(f"word/{part}.xml")) for part in _PARTS]
    faults = [fault for root in roots for fault in _out_of_order(root)]
    document = roots[0]
    ids = [node.get("id") for node in document.iter("{*}docPr")]
    if len(set(ids)) < len(ids):
        faults.append("two drawings have one id")
    marks = [_value(node) for node in document.iter("{*}fldChar")]
    if marks != ["begin", "separate", "end"] * (len(marks) // 3):
        faults.append("a field is not closed")
    for table in document.iter("{*}tbl"):
        for row in table.iter("{*}tr"):
            n_spanned = sum(int(_value(span)) - 1 for span in row.iter("{*}gridSpan"))
            if len(row.findall("{*}tc")) + n_spanned != len(table.find("{*}tblGrid")):
                faults.append("a row does not fill its table's grid")
    return faults


def _value(node):
    (value,) = node.attrib.values()
    return value


def _out_of_order(root):
    for parent, order in _ORDERS.items():
        ranks = {name: rank for rank, name in enumerate(order.split())}
        for node in root.iter(f"{{*}}{parent}"):
            names = [etree.QName(child).localname for child in node]
            if not set(names) <= ranks.keys() or names != sorted(names, key=ranks.get):
                yield f"{parent} holds {names}"

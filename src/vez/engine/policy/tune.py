import os,json
_T=json.loads(os.environ.get("T","{}"))
def T(k,d): return _T.get(k,d)

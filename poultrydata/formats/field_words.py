"""Words that poultry labels use, under the code page that Windows saves their language in.

Each must be unlikely to appear when another language is read in that code page. So a word has at
least three bytes, but for a few characters whose two bytes are rare in the other pages.
"""

FIELD_WORDS = {
    "gb18030": """
        鸡 鸭 家禽 鹌鹑 鸽子 白鹅 大鹅 种鹅 头部 翅膀 尾巴 尾部 身体 躯干 眼睛 羽毛 脖子 腿部 脚爪
        冠子 肉垂 站立 站着 趴卧 趴着 躺卧 卧着 蹲伏 行走 走动 奔跑 采食 进食 吃食 吃料 觅食 啄食
        啄羽 饮水 喝水 休息 睡觉 梳羽 理羽 梳理 沙浴 打斗 打架 展翅 产蛋 下蛋 扎堆 聚集 正常 异常
        健康 生病 患病 疾病 死亡 死体 存活 受伤 跛行 粪便 腹泻 球虫 破损 破蛋 脏蛋 好蛋 裂纹 完好
        蛋壳 料槽 食槽 水槽 笼子 雄性 雌性 工人 其他 背景 图片 图像 数据 标注 标签 训练 测试 验证
        桌面 视频 文件夹
    """,
    "cp950": """
        母雞 公雞 小雞 肉雞 蛋雞 土雞 死雞 病雞 雞蛋 雞頭 雞冠 雞舍 雞隻 蛋殼 家禽 鴨子 鴨蛋 鵪鶉
        白鵝 頭部 翅膀 羽毛 站立 趴臥 行走 採食 進食 飲水 喝水 休息 理羽 產蛋 正常 異常 健康 生病
        死亡 糞便 破損 其他 背景 圖片 資料 標註 訓練 測試 桌面
    """,
    "cp949": """
        닭 병아리 육계 산란계 종계 오리 거위 칠면조 메추리 계란 달걀 파란 오란 머리 벼슬 부리 날개
        꼬리 다리 몸통 깃털 서기 서있 앉기 앉아 눕기 걷기 이동 섭식 섭취 채식 급이 음수 급수 휴식
        수면 쪼기 산란 정상 이상 건강 질병 폐사 사체 분변 사료 계사 농장 사람 배경 기타 사진 이미지
        데이터 라벨 학습 검증 스크린샷 스냅샷
    """,
    "cp932": """
        鶏 ニワトリ にわとり ひよこ ヒヨコ ブロイラー アヒル ウズラ たまご タマゴ 卵殻 とさか
        くちばし 頭部 羽毛 立位 座位 伏臥 歩行 摂食 採食 飲水 休息 砂浴 羽繕 産卵 正常 異常 健康
        病気 死亡 斃死 その他 背景 画像 データ 学習
    """,
    "cp1252": """
        küken hähnchen hühner hähne gänse geflügel flügel füße körper schädel tränke fütter läuft
        tête crête œuf blessé couché allongé éveillé décédé cassé fêlé élevage bâtiment données
        cabeça pescoço saudável ração alimentação galpão aviário água pequeño caída caído
        alimentación galpón imágenes høne høns död höna höns død ägg æggene
    """,
    "cp1250": """
        kurczę kurczęta pisklę pisklęta gęś głowa skrzydło grzebień stojąc leżąc żywy żywa kuře
        kuřata křídl hřeben vejíčk zdravé zdravý mrtvé mrtvý tyúk tojás egészséges găină găini ouă
        pilić kokoš
    """,
    "cp1254": """
        piliç ölü canlı sağlıklı hastalık yumurtacı ördek bıldırcın gövde yürüme içme kırık çatlak
        kümes dışkı
    """,
    "cp1251": """
        куриц куры курк цыпл курча петух півень бройлер несушк утка гусь индейк индюк яйц яйк голова
        гребень клюв крыл стоит сидит лежит ходит пьет пьёт кормушк поилк здоров больн мертв мёртв
        падеж помет человек птиц данны кокошк пиле
    """,
    "cp1253": """
        κότα κότες κοτόπουλ κόκορ νεοσσ αυγό αυγά κεφάλι υγιή νεκρ
    """,
    "cp1256": """
        مرغ جوجه خروس دجاج ديك كتكوت فروج صوص بيض اردك بوقلمون سالم سليم مريض بيمار مرده نافق ميت
        رأس
    """,
    "cp874": """
        ไก่ ลูกเจี๊ยบ เป็ด ห่าน ไข่ ปกติ ป่วย ตาย ยืน นอน เดิน กิน ดื่ม
    """,
}
